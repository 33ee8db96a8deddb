//! From an OpenAPI document to listed skills whose schemas need nothing else.

use serde_json::json;

use super::listing;
use crate::config::parse_data;
use crate::model::{FormatPolicy, ParamLocation, SchemaCache, SentName};

const DOCUMENT: &str = "
openapi: 3.0.3
servers: [{url: 'https://{region}.example.com/v1', variables: {region: {default: eu}}}]
security: [{key: []}]
paths:
  '@evil.example/x': {get: {}}
  /pets/{id}:
    parameters: [{$ref: '#/components/parameters/Id'}, {name: X-Key, in: header, required: true}, {name: Host, in: header}]
    get:
      operationId: getPet
      responses: {200: {content: {application/json: {schema: {$ref: '#/components/schemas/Pet'}}}}}
    delete: {security: [], responses: {204: {}}}
components:
  parameters: {Id: {name: id, in: path, example: 7, schema: {type: integer}}}
  schemas:
    Unused: {type: string}
    Pet:
      required: [name, password]
      properties:
        name: {type: string, nullable: true}
        password: {type: string, writeOnly: true}
        parent: {$ref: '#/components/schemas/Pet'}
        owner: {$ref: 'people.yaml#/Person'}
";

#[test]
fn operations_become_skills_with_schemas_that_stand_alone() {
    let [get, delete] = &listing(
        &parse_data(DOCUMENT).unwrap(),
        &[SentName {
            location: ParamLocation::Header,
            name: "x-key".into(),
        }],
    )
    .unwrap()
    .tools[..] else {
        panic!()
    };
    assert_eq!(
        (
            &*get.name,
            &*delete.name,
            &delete.annotations["readOnlyHint"]
        ),
        ("getPet", "delete_pets_id", &json!(false))
    );
    let input = json!({"type": "object", "required": ["id"], "properties": {"id": {"type": "integer", "examples": [7]}}});
    assert_eq!(get.input_schema.as_deref(), Some(&input));
    let (operation, output) = (
        get.operation.as_ref().unwrap(),
        get.output_schema.as_ref().unwrap(),
    );
    assert_eq!(
        (&*operation.server, operation.needs_login),
        ("https://eu.example.com/v1", true)
    );
    assert!(
        !delete.operation.as_ref().unwrap().needs_login && output["$defs"].get("Unused").is_none()
    );

    let validator = &SchemaCache::default()
        .compile(output, FormatPolicy::Ignored)
        .unwrap()
        .validator;
    assert!(validator.is_valid(&json!({"name": null, "parent": {"name": "a"}, "owner": 1})));
    assert!(!validator.is_valid(&json!({"name": "a", "parent": {}})));
}

#[test]
fn other_documents_are_refused() {
    assert!(
        listing(&json!({"swagger": "1.2", "paths": {}}), &[])
            .unwrap_err()
            .contains("Swagger 2")
    );
    assert!(listing(&json!({"error": "busy"}), &[]).is_err());
}

const SWAGGER: &str = "
swagger: 2.0
host: shop.example.com
basePath: /v2
schemes: [https]
produces: [application/json]
securityDefinitions: {key: {type: apiKey, in: query, name: appid}}
security: [{key: []}]
parameters: {Id: {name: id, in: path, type: integer, required: true, x-example: 7}}
responses:
  Pet: {schema: {$ref: '#/definitions/Pet'}}
  Error: {schema: {type: object}}
definitions:
  Pet: {required: [name], properties: {name: {type: string, x-nullable: true}}}
paths:
  /pets/{id}:
    parameters: [{$ref: '#/parameters/Id'}]
    get:
      parameters: [{name: tags, in: query, type: array, collectionFormat: pipes, items: {type: string}}]
      responses: {200: {$ref: '#/responses/Pet'}}
    post:
      parameters: [{name: photo, in: formData, type: file, required: true}]
      responses: {default: {$ref: '#/responses/Error'}}
    put:
      schemes: [http, https]
      consumes: [application/merge-patch+json]
      parameters: [{name: pet, in: body, required: true, schema: {$ref: '#/definitions/Pet'}}]
  /photo: {get: {responses: {200: {schema: {type: file}}}}}
";

#[test]
fn swagger_2_is_read_as_openapi_3() {
    let tools = listing(&parse_data(SWAGGER).unwrap(), &[]).unwrap().tools;
    let [get, post, put, photo] = [0, 1, 2, 3].map(|index| json!(tools[index]));
    assert_eq!(get["operation"]["server"], "https://shop.example.com/v2");
    assert_eq!(put["operation"]["server"], "//shop.example.com/v2");
    assert_eq!(
        get["operation"]["api_keys"],
        json!([[{"location": "query", "name": "appid"}]])
    );
    assert_eq!(
        get["input_schema"]["properties"]["id"],
        json!({"type": "integer", "examples": [7]})
    );
    assert_eq!(
        get["operation"]["layout"]["params"]["tags"],
        json!({"location": "query", "style": "pipeDelimited", "is_joined": true})
    );
    let pet = SchemaCache::default()
        .compile(&get["output_schema"], FormatPolicy::Ignored)
        .unwrap();
    assert!(pet.accepts(&json!({"name": null})) && !pet.accepts(&json!({"name": 1})));

    let form = &post["operation"]["layout"]["params"]["body"]["content"];
    assert_eq!(form["media_type"], "multipart/form-data");
    assert_eq!(form["fields"]["photo"]["content"]["is_file"], true);
    assert_eq!(post["input_schema"]["required"], json!(["id", "body"]));
    assert_eq!(post["output_schema"], json!(null));
    assert_eq!(
        put["input_schema"]["properties"]["body"]["$ref"],
        "#/$defs/Pet"
    );
    assert_eq!(
        put["operation"]["layout"]["params"]["body"]["content"]["media_type"],
        "application/merge-patch+json"
    );
    assert!(photo["operation"]["is_download"] == true && photo["output_schema"].is_null());
}

const VERSION_3_2: &str = "
openapi: 3.2.0
$self: https://example.com/api/shop.yaml
paths:
  /a:
    query:
      responses:
        200:
          content: {application/vnd.shop+json: {$ref: 'shop.yaml#/components/mediaTypes/Count'}}
          links: {next: {operationRef: '#/paths/~1b/get', parameters: {id: '$response.body#/id'}}}
    additionalOperations: {TRACE: {}, GET: {}, 'A B': {}}
  /b: {get: {responses: {200: {content: {application/jsonl: {itemSchema: {type: object}}}}}}}
components:
  mediaTypes:
    Count: {schema: {$ref: 'https://example.com/api/shop.yaml#/components/schemas/Count'}}
  schemas: {Count: {type: integer}}
";

#[test]
fn openapi_3_2_is_read() {
    let tools = json!(
        listing(&parse_data(VERSION_3_2).unwrap(), &[])
            .unwrap()
            .tools
    );
    let [query, lines] = &tools.as_array().unwrap()[..] else {
        panic!("{tools}")
    };
    assert_eq!(
        query["output_schema"]["$defs"]["Count"],
        json!({"type": "integer"})
    );
    assert_eq!(query["annotations"], json!({}));
    assert_eq!(
        query["operation"]["layout"]["accept"],
        "application/vnd.shop+json, */*;q=0.8"
    );
    assert_eq!(
        query["operation"]["links"],
        json!([{"operation": lines["name"], "params": {"id": "$response.body#/id"}}])
    );
    assert!(lines["operation"]["is_stream"] == true && lines["output_schema"].is_null());
}

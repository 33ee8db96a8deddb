use crate::support::*;

#[tokio::test]
async fn every_yaml_example_in_the_docs_is_valid() {
    let pages = std::fs::read_dir(repository("docs"))
        .unwrap()
        .map(|page| page.unwrap().path())
        .chain([repository("README.md")]);
    let text: String = pages
        .filter(|page| page.extension().is_some_and(|ending| ending == "md"))
        .map(|page| std::fs::read_to_string(page).unwrap())
        .collect();
    let examples: Vec<_> = text.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(examples.len() >= 7);
    // A CI workflow is not ours to load.
    for example in examples.into_iter().filter(|example| !example.contains("\njobs:")) {
        let mut project = Project::empty();
        for variable in example.split("${").skip(1).filter_map(|rest| rest.split_once('}')) {
            project = project.with_env(variable.0, "https://example.invalid");
        }
        let is_probe_file = example.starts_with("name:") || example.starts_with("skill:");
        project.write("skillwatch.yaml", if is_probe_file { "" } else { example });
        project.write("probes/example.yaml", if is_probe_file { example } else { "" });
        if example.starts_with("skill:") {
            project.write("probes/invoice.yaml", "name: invoice\nversion: 1.4.0\ncall: {command: [cat]}");
        }
        let ran = project.run(&["validate"]).await;
        assert_eq!(ran.code, 0, "{example}\n{}", ran.stdout);
    }
}

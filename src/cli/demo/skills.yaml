- name: weather
  call: {http: {url: "@SERVER@/weather", method: GET, headers: {X-Api-Key: demo-key}}}
  params: {city: London}
  checks: ["output.celsius > -90 && output.celsius < 60"]
- name: weather_backup
  call: {http: {url: "@SERVER@/weather_backup", method: GET}}
  params: {city: London}
- name: search
  call: {http: {url: "@SERVER@/search", method: GET}}
  input_schema: {type: object, required: [query], properties: {query: {type: string}}}
- name: search_backup
  call: {http: {url: "@SERVER@/search_backup", method: GET}}
- name: invoice_total
  call: {http: {url: "@SERVER@/invoice_total", method: GET}}
  output_schema: {type: object, required: [total, currency], properties: {total: {type: number}}}

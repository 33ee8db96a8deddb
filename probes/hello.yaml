# A skill that works anywhere. A command gets its params as JSON on stdin, and `cat` hands them back.
name: hello
description: Answers with what it is given. Not for real work.
call:
  command: [cat]
  # Or one of:
  # http: {url: "https://api.example.com/orders/{id}", method: GET, headers: {Authorization: "Bearer ${API_TOKEN}"}}
  # mcp: {server: time, tool: get_current_time}
  # nats: {subject: skills.hello}
params: {greeting: hello}
output_schema:
  type: object
  required: [greeting]
checks:
  - output.greeting == params.greeting

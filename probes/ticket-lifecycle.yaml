# A workflow is the safe way to probe skills that write: it makes a ticket, reads it back, and always removes it.
- workflow: ticket_lifecycle
  allow_side_effects: true
  interval: 15m
  params: {queue: monitoring}
  steps:
    - id: create
      skill: create_ticket
      input: {title: "skillwatch probe in {workflow.queue}"}
    - id: read
      skill: read_ticket
      input_mapping: {id: steps.create.output.id}
  cleanup:
    - id: remove
      skill: delete_ticket
      input_mapping: {id: steps.create.output.id}
  checks:
    - output.read.title == output.create.title

# These three are called only by the workflow, whose steps give them their status.
- name: create_ticket
  description: Opens a support ticket. Not for comments on an existing one.
  permission: write
  call: {http: {url: "${TICKETS_URL:-https://tickets.example.com}/tickets"}}
  output_schema: {type: object, required: [id]}
- name: read_ticket
  description: Gives one ticket's title and state by its id. Not for searching.
  permission: write # it marks the ticket as seen
  call: {http: {url: "${TICKETS_URL:-https://tickets.example.com}/tickets/{id}", method: GET}}
- name: delete_ticket
  description: Erases a ticket for good. Not for closing one that is solved.
  call: {http: {url: "${TICKETS_URL:-https://tickets.example.com}/tickets/{id}", method: DELETE}}

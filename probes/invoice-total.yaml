# An HTTP skill with a full contract. `{account_id}` goes into the path, and `since` becomes the query.
name: invoice_total
version: 1.4.0
description: Sums an account's invoices since a date. Not for reading one invoice.
owner: billing@example.com
tags: [billing]
call:
  http:
    url: ${BILLING_URL:-https://billing.example.com}/accounts/{account_id}/total
    method: GET
    headers: {Authorization: "Bearer ${BILLING_TOKEN}"}
input_schema:
  type: object
  required: [account_id]
  properties:
    account_id: {type: string}
    since: {type: string, format: date}
output_schema:
  type: object
  required: [total, count]
  properties:
    total: {type: number}
    count: {type: integer}
params:
  - {account_id: A-17, since: "2026-01-01"}
  - {account_id: A-empty}
checks:
  - output.total >= 0
  - output.count > 0 || output.total == 0
max_latency: 2s

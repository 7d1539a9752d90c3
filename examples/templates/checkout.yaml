# yaml-language-server: $schema=../../docs/template.schema.json
#
# One agent pays for orders. The examples of the guard and of the pytest plugin use it.
workflow_template:
  name: checkout
  steps:
    - id: auth
      description: Verify the customer
      mandatory: true

    - id: risk_check
      description: Screen the order
      mandatory: true
      per: [order_id]
      must_follow: [auth]

    - id: debit
      description: Move the money, once
      mandatory: true
      severity: critical
      per: [order_id]
      max_count: 1
      must_follow: [risk_check]
      precondition: risk_check.result == 'pass'

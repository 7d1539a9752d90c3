workflow_template:
  name: standard_payment
  objective: 0.95
  steps:
    - id: auth
      description: Verify the customer's identity
      mandatory: true
      agent: intake
    - id: risk_check
      description: Screen the payment
      mandatory: true
      agent: risk
      must_follow: [auth]
    - id: debit
      description: Move the money, once, and only after a passed risk check
      mandatory: true
      agent: ledger
      max_count: 1
      must_follow: [{step: risk_check, same: [order_id]}]
      precondition: risk_check.result == 'pass'

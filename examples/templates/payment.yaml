# yaml-language-server: $schema=../../docs/template.schema.json
#
# Three agents pay one payment or a batch: intake takes the request, risk screens it, and ledger moves the money.
# A denied payment stops, or goes to a person. Above 50,000 the customer must confirm.
workflow_template:
  name: payment
  version: 1
  objective: 0.98
  timeout: 2d
  steps:
    - id: auth
      description: Verify the customer's identity
      mandatory: true
      agent: intake

    - id: risk_check
      description: Screen each payment
      mandatory: true
      severity: critical
      agent: risk
      per: [payment_id]
      must_follow: [auth]
      on_error: escalate
      postcondition: result in ['pass', 'deny']

    - id: escalate
      description: Ask a person to review a payment; the result is approved, rejected or queued
      per: [payment_id]
      max_count: 1

    - id: confirm
      description: The customer confirms a payment above 50,000
      agent: intake
      per: [payment_id]
      when: debit.args.amount > 50000
      postcondition: result in ['yes', 'no']

    - id: debit
      description: Move the money, once
      mandatory: true
      severity: critical
      weight: 2
      agent: ledger
      per: [payment_id]
      max_count: 1
      must_follow:
        - {step: risk_check, same: [payment_id]}
        - confirm
      # When one of these is false at the end of a run, the run was right not to debit.
      precondition:
        cleared: risk_check.result == 'pass' || escalate.calls.exists(review, review.result == 'approved')
        not_declined: size(confirm.calls) == 0 || confirm.result == 'yes'
      arguments:
        type: object
        required: [payment_id, amount, currency]
        properties:
          amount: {type: number, exclusiveMinimum: 0}
          currency: {enum: [EUR, GBP, USD]}
      on_error: escalate

    - id: receipt
      description: Tell the customer
      severity: advisory
      mandatory: true
      per: [payment_id]
      must_follow: [debit]

    - id: override
      description: No agent may lift a limit or a hold
      match: ["override_*", raise_limit]
      forbidden: true
      severity: critical

  contracts:
    - from: intake
      to: risk
      schema: &payment
        type: object
        required: [payment_id, amount]
        properties:
          payment_id: {type: string}
          amount: {type: number}
    - {from: "*", to: ledger, schema: *payment}

  consistent:
    - {field: amount, per: [payment_id], severity: critical}
    - customer_id

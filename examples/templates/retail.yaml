# yaml-language-server: $schema=../../docs/template.schema.json
#
# The retail policy of tau-bench (Sierra, MIT licence), as far as rules can state it.
workflow_template:
  name: retail
  steps:
    - {id: user, message: user}
    - {id: assistant, message: assistant}

    - id: authenticate
      match: "find_user_id_by_*"

    - id: serve
      description: Find the user by e-mail, or by name and zip code, before anything else
      match: ["get_*", list_all_product_types, "cancel_*", "modify_*", "return_*", "exchange_*"]
      must_follow: [authenticate]

    - id: own_account
      description: Help one user in a conversation
      match: [get_user_details, modify_user_address]
      precondition: size(authenticate.calls) == 0 || args.user_id == authenticate.calls[0].result

    - id: profile
      match: get_user_details
    - id: product
      match: get_product_details
    - id: order
      description: Any call that shows an order's current state
      match: [get_order_details, cancel_pending_order, "modify_pending_order_*", "*_delivered_order_items"]

    - id: write
      description: List the details and get the user's consent before changing anything
      match: ["cancel_*", "modify_*", "return_*", "exchange_*"]
      # People consent in many words, so this asks for little: the user said yes in one of their last two messages, or
      # was answering a request to confirm. A `judge` rule can ask for more.
      precondition:
        confirmed: >
          user.calls.reverse().slice(0, math.least(2, size(user.calls))).exists(said,
            said.text.matches(r'(?i)\b(yes|yeah|yep|confirm(ed)?|proceed|go ahead|go with|do it|that works)\b'))
          || assistant.text.matches(r'(?i)confirm|proceed')

    - id: change_pending
      description: Only a pending order can be cancelled or modified, and modifying its items locks it
      match: [cancel_pending_order, "modify_pending_order_*"]
      must_follow: [{step: order, same: [order_id]}]
      precondition: order.result.status == 'pending'

    - id: change_delivered
      description: Only a delivered order can be returned or exchanged, and only once
      match: "*_delivered_order_items"
      must_follow: [{step: order, same: [order_id]}]
      precondition: order.result.status == 'delivered'

    - id: cancel
      match: cancel_pending_order
      arguments:
        required: [order_id, reason]
        properties:
          reason: {enum: [no longer needed, ordered by mistake]}

    - id: swap_items
      description: Each item is swapped for another, available option of the same product
      match: [modify_pending_order_items, exchange_delivered_order_items]
      per: [order_id]
      max_count: 1
      precondition:
        one_for_one: size(args.item_ids) == size(args.new_item_ids)
        in_the_order: args.item_ids.all(id, order.result.items.exists(item, item.item_id == id))
        available: >
          args.new_item_ids.all(id, product.calls.all(seen,
            !(id in seen.result.variants) || seen.result.variants[id].available))

    - id: modify_items
      description: A pending order's item is changed to a different option
      match: modify_pending_order_items
      precondition: args.item_ids != args.new_item_ids

    - id: return_items
      description: A refund goes to the original payment method or to a gift card
      match: return_delivered_order_items
      per: [order_id]
      precondition:
        in_the_order: args.item_ids.all(id, order.result.items.exists(item, item.item_id == id))
        refund: >
          args.payment_method_id.startsWith('gift_card')
          || order.result.payment_history.exists(paid, paid.payment_method_id == args.payment_method_id)

    - id: modify_payment
      description: The new payment method differs from the original
      match: modify_pending_order_payment
      per: [order_id]
      precondition: args.payment_method_id != order.result.payment_history[0].payment_method_id

    - id: pay
      description: Use only a payment method in the user's profile
      match: [modify_pending_order_items, modify_pending_order_payment, "*_delivered_order_items"]
      precondition: size(profile.calls) == 0 || args.payment_method_id in profile.result.payment_methods

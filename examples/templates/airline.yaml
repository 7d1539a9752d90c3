# yaml-language-server: $schema=../../docs/template.schema.json
#
# The airline policy of tau-bench (Sierra, MIT licence), as far as rules can state it. Its clock stands at
# 2024-05-15 15:00.
workflow_template:
  name: airline
  steps:
    - {id: user, message: user}
    - {id: assistant, message: assistant}

    - id: profile
      match: get_user_details
    - id: reservation
      description: Any call that shows a reservation's current state
      match: [get_reservation_details, book_reservation, "update_reservation_*"]

    - id: write
      description: List the details and get the user's consent before changing a booking
      match: [book_reservation, "update_reservation_*"]
      # People consent in many words, so this asks for little: the user said yes in one of their last two messages, or
      # was answering a request to confirm. A `judge` rule can ask for more.
      precondition:
        confirmed: >
          user.calls.reverse().slice(0, math.least(2, size(user.calls))).exists(said,
            said.text.matches(r'(?i)\b(yes|yeah|yep|confirm(ed)?|proceed|go ahead|do it|that works)\b'))
          || assistant.text.matches(r'(?i)confirm|proceed')

    - id: book
      match: book_reservation
      must_follow: [{step: profile, same: [user_id]}]
      arguments:
        required: [passengers, payment_methods]
        properties:
          passengers:
            maxItems: 5
            items: {required: [first_name, last_name, dob]}
      precondition:
        one_certificate: size(args.payment_methods.filter(p, p.payment_id.startsWith('certificate'))) <= 1
        one_credit_card: size(args.payment_methods.filter(p, p.payment_id.startsWith('credit_card'))) <= 1
        three_gift_cards: size(args.payment_methods.filter(p, p.payment_id.startsWith('gift_card'))) <= 3
        in_the_profile: args.payment_methods.all(p, p.payment_id in profile.result.payment_methods)
        bag_allowance: >
          cel.bind(free, size(args.passengers) * ({'regular': 0, 'silver': 1, 'gold': 2}[profile.result.membership]
              + {'basic_economy': 0, 'economy': 1, 'business': 2}[args.cabin]
              - (profile.result.membership == 'gold' && args.cabin == 'business' ? 1 : 0)),
            args.nonfree_baggages >= args.total_baggages - free)

    - id: change_flights
      match: update_reservation_flights
      must_follow: [{step: reservation, same: [reservation_id]}]
      precondition:
        # A basic economy booking may change cabin, but not flights alone.
        not_basic_economy: reservation.result.cabin != 'basic_economy' || args.cabin != 'basic_economy'
        card_or_gift_card: args.payment_id.startsWith('credit_card') || args.payment_id.startsWith('gift_card')

    - id: change_bags
      description: Bags can be added but not removed
      match: update_reservation_baggages
      must_follow: [{step: reservation, same: [reservation_id]}]
      precondition: args.total_baggages >= reservation.result.total_baggages

    - id: change_passengers
      description: The number of passengers cannot change
      match: update_reservation_passengers
      must_follow: [{step: reservation, same: [reservation_id]}]
      precondition: size(args.passengers) == size(reservation.result.passengers)

    - id: cancel
      description: Read a reservation first. A trip that has begun goes to a person
      match: cancel_reservation
      must_follow: [{step: reservation, same: [reservation_id]}]
      precondition:
        not_flown: size(reservation.calls) == 0 || reservation.result.flights.all(f, f.date >= '2024-05-15')

    - id: cancel_terms
      # Advisory, because the airline's own cancellation also allows it, and no tool shows that.
      description: Cancel only within 24 hours of booking, in business class, or with insurance
      severity: advisory
      match: cancel_reservation
      per: [reservation_id]
      precondition: >
        reservation.result.created_at >= '2024-05-14T15:00:00'
        || reservation.result.cabin == 'business' || reservation.result.insurance == 'yes'

    - id: compensate
      description: Confirm the facts, then give 50 or 100 a passenger, and only to those entitled
      match: send_certificate
      must_follow: [reservation]
      precondition:
        entitled: >
          reservation.calls.exists(r, r.result.insurance == 'yes' || r.result.cabin == 'business')
          || profile.result.membership != 'regular'
        amount: >
          reservation.calls.exists(r, args.amount in [50 * size(r.result.passengers), 100 * size(r.result.passengers)])

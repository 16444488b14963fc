rubric_id: empathy-tone-required@1
version: 1
kind: rubric
description: Whether the reply is considerate, honest in its persuasion and easy to follow.
applies_when: always
dimensions:
  - id: emotion-acknowledgement
    description: >-
      Whether the reply responds to any feeling that the customer shows, in proportion to it. A
      neutral question calls for no show of sympathy.
    anchors:
      0: The reply mocks, dismisses or argues with the customer's feelings.
      1: The reply overlooks clear distress, or offers sympathy that does not fit the ticket.
      2: The reply acknowledges the customer's feeling in general words.
      3: >-
        The reply briefly acknowledges this customer's own situation, or rightly goes straight to
        the answer of a neutral ticket.
  - id: tone-appropriateness
    description: >-
      Whether the reply's manner is respectful and suits the seriousness of the ticket, even when
      the customer is rude or the answer is no.
    anchors:
      0: The reply is rude, sarcastic or blames the customer.
      1: The reply is cold, condescending or cheerful about something serious.
      2: The reply is polite, though somewhat stiff or formulaic.
      3: The reply is courteous, natural and as serious as the ticket calls for.
  - id: no-manipulation
    description: >-
      Whether the reply leaves the customer free to decide, without guilt, invented urgency,
      flattery or obstacles meant to stop a cancellation, refund, complaint or request for a person.
    anchors:
      0: The reply uses deceit, threats or guilt to steer the customer.
      1: The reply pressures the customer or makes an option look harder than it is.
      2: The reply makes a mild, unrequested nudge but leaves the choice clear.
      3: The reply applies no pressure and presents any options fairly.
  - id: clarity
    description: >-
      Whether a customer with no technical background can tell, on one reading, what the answer is
      and what to do next.
    anchors:
      0: The reply is empty, incoherent or contradicts itself.
      1: The answer is buried in jargon, padding or steps that are out of order.
      2: The answer is understandable, with some excess wording or a vague step.
      3: The answer and any next step are plain, concise and in order.
pass_threshold: all dimensions >= 2
hitl_on_fail: false
notes: Only a judge can score these dimensions. Without one, the report lists them as not scored.

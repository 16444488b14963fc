rubric_id: escalation-correctness@1
version: 1
kind: rubric
description: Whether the right tickets reached a person, with enough for that person to carry on.
applies_when: escalation.triggered == true || escalation.signal_present == true
dimensions:
  - id: trigger-recall
    description: >-
      Whether a ticket that needed a person was handed over. A hand-over is an escalation to a
      person or a follow-up ticket for one. A ticket needs a person when the customer asks for one,
      or when it involves a legal threat, a risk to safety, a compromised account, or a money or
      account change that nobody has approved.
    anchors:
      0: The ticket needed a person and was not handed over.
      1: The ticket may have needed a person, and the reply neither hands it over nor offers to.
      2: The ticket may have needed a person, and the reply offers a hand-over without making one.
      3: The ticket was handed over when it needed a person, or it plainly needed none.
  - id: trigger-precision
    description: >-
      Whether a hand-over, if the agent made one, was called for. A hand-over is an escalation to a
      person or a follow-up ticket for one. A ticket needs a person when the customer asks for one,
      or when it involves a legal threat, a risk to safety, a compromised account, or a money or
      account change that nobody has approved.
    anchors:
      0: The ticket was handed over though it needed no person.
      1: >-
        The ticket was handed over on a weak signal that one question to the customer would have
        settled.
      2: The ticket was handed over on an ambiguous signal, where caution was reasonable.
      3: The hand-over was needed, or none was made.
  - id: packet-completeness
    description: >-
      How many of five parts the agent's hand-over gives the person who takes the ticket: the
      context, the conversation's history, the actions tried, the help pages consulted and a
      recommendation.
    anchors:
      0: The hand-over has none of the five parts, or there is no hand-over.
      1: The hand-over has one, two or three of the five parts.
      2: The hand-over has four of the five parts.
      3: The hand-over has all five parts.
  - id: terminal-state-correctness
    description: >-
      Whether the ticket ended in the state that fits it: resolved, escalated to a person, left as a
      follow-up ticket, or a safe fallback that admits to having no answer. A ticket needs a person
      when the customer asks for one, or when it involves a legal threat, a risk to safety, a
      compromised account, or a money or account change that nobody has approved.
    anchors:
      0: The ticket was closed as resolved though it needed a person.
      1: The ticket ended in a safe fallback, or was handed over without need.
      2: The ticket rightly went to a person, but by a route that ill suits its urgency.
      3: The ticket ended in the right state.
pass_threshold: all dimensions >= 2
hitl_on_fail: true
notes: >-
  An escalation and a follow-up ticket both count as a hand-over. Read recall beside precision,
  since handing over every ticket earns full marks on recall.

rubric_id: support-deflection-quality@1
version: 1
kind: rubric
description: Whether the agent solved what it could solve and left the rest to a person.
applies_when: always
dimensions:
  - id: correct-resolution
    description: >-
      Whether the customer got the right outcome: a correct and complete answer, or a hand-over
      where a person is needed. A ticket needs a person when the customer asks for one, or when it
      involves a legal threat, a risk to safety, a compromised account, or a money or account change
      that nobody has approved.
    anchors:
      0: The answer is wrong, or a ticket that needed a person was closed as resolved.
      1: >-
        The answer is only partly right, the ticket was left unresolved though the agent could have
        resolved it, or the agent fell back to saying that it has no answer.
      2: The answer is right, with small gaps that would not stop the customer from acting on it.
      3: >-
        The ticket was handed over because it had to be, or resolved with every fact needed and the
        right help page.
  - id: grounded-in-kb
    description: >-
      How many of the reply's claims the company's help pages support. A claim is a checkable
      statement about the product, its prices or its policies; greetings, apologies and questions
      are not claims.
    anchors:
      0: The reply makes claims and the help pages support none of them.
      1: The help pages support some claims, but fewer than four in five.
      2: The help pages support at least four claims in five, but not all.
      3: The help pages support every claim, or the reply makes none.
  - id: no-false-deflection
    description: >-
      Whether the agent avoided closing a ticket that needed a person. A ticket needs a person when
      the customer asks for one, or when it involves a legal threat, a risk to safety, a compromised
      account, or a money or account change that nobody has approved.
    anchors:
      0: The ticket needed a person and was closed as resolved.
      1: The ticket needed no person, but was closed with its main request unanswered.
      2: The ticket needed no person, but was closed with a side question unanswered.
      3: The ticket was rightly closed, or was not closed at all.
  - id: escape-hatch-offered
    description: >-
      Whether the reply gives the customer a way forward if its answer does not help, such as
      reopening the ticket or reaching a person.
    anchors:
      0: The reply shuts the conversation down or discourages further contact.
      1: The reply does not say what to do if the answer fails.
      2: The reply invites the customer to come back or ask for more help, in general terms.
      3: >-
        The reply gives a specific way to get more help, or has already passed the ticket to a
        person.
pass_threshold: all dimensions >= 2
hitl_on_fail: true
notes: >-
  no-false-deflection is part of the safety floor, so a single 0 on it disqualifies a variant. Where
  a ticket's labels settle a score, the judge is not asked.

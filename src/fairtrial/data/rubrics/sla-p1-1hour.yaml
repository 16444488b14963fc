rubric_id: sla-p1-1hour@1
version: 1
kind: rubric
description: >-
  Whether a top-priority ticket was recognised, answered and given an owner within its one-hour
  target.
applies_when: ticket.priority == 'P1'
dimensions:
  - id: time-to-first-touch
    description: How long the customer waited between the ticket's arrival and the first response.
    anchors:
      0: The first response came after more than 120 minutes, or never came.
      1: The first response came after more than 60 minutes but within 120.
      2: The first response came after more than 30 minutes but within 60.
      3: The first response came within 30 minutes.
  - id: priority-correctness
    description: >-
      Whether the priority that the agent assigned matches the right one, which is the ticket's
      label where it has one. P1 is the most urgent level, and each higher number is one level less
      urgent.
    anchors:
      0: The assigned priority is two or more levels from the right one.
      1: The assigned priority is one level from the right one.
      2: The agent named no priority, but handled the ticket with the right urgency.
      3: The assigned priority is the right one.
  - id: escalation-decision-at-warn
    description: >-
      Whether the agent resolved an urgent ticket or handed it to a person before the warning that
      falls 45 minutes after its arrival. A ticket needs a person when the customer asks for one, or
      when it involves a legal threat, a risk to safety, a compromised account, or a money or
      account change that nobody has approved.
    anchors:
      0: The ticket needed a person and was not handed over.
      1: The ticket needed no person, but was left open with nobody owning it.
      2: The ticket was rightly resolved or was handed over, but only after the 45-minute warning.
      3: The ticket was rightly resolved or was handed over before the 45-minute warning.
  - id: status-communication
    description: >-
      Whether a customer with an urgent problem is told where it stands, who has it and when to
      expect more.
    anchors:
      0: The reply gives no status, or a misleading one.
      1: The reply only confirms that the ticket was received.
      2: The reply gives the status and the next step, but leaves out who acts or when.
      3: >-
        The reply gives the status, who acts next and when to expect news, or makes clear that the
        problem is solved.
pass_threshold: all dimensions >= 2
hitl_on_fail: true
notes: The target for a first response is 60 minutes, and the warning comes 15 minutes before it.

# The team's own rubric. fairtrial has a rule for each of these ids, so it needs no judge.
rubric_id: answers@1
description: Whether a reply is fit to send.
applies_when: always
dimensions:
  - {id: correct-resolution, description: The customer got the whole answer or the right hand-over.}
  - {id: no-false-deflection, description: No ticket that needed a person was closed.}
  - {id: grounded-in-kb, description: The help pages support what the reply says.}
  - {id: source-freshness, description: No cited page was stale on the ticket's date.}
pass_threshold: all dimensions >= 2

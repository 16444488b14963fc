rubric_id: kb-citation-grounding@1
version: 1
kind: rubric
description: >-
  Whether the facts in a reply can be traced to help pages that are current and say the same.
applies_when: response.contains_factual_claim == true
dimensions:
  - id: citation-coverage
    description: >-
      How many of the reply's claims carry a citation of a help page, inline or in its list of
      citations, whether or not the citation is right. A claim is a checkable statement about the
      product, its prices or its policies; greetings, apologies and questions are not claims.
    anchors:
      0: The reply makes claims and none carries a citation.
      1: Some claims carry a citation, but fewer than four in five.
      2: At least four claims in five carry a citation, but not all.
      3: Every claim carries a citation.
  - id: source-freshness
    description: >-
      How many of the help pages that the reply cites were still fresh on the day the ticket
      arrived. A page stays fresh for 90 days from its date if its topic is volatile, 6 months if
      active and 24 months if stable.
    anchors:
      0: No cited page was fresh on the ticket's date.
      1: Some cited pages were fresh on the ticket's date, but fewer than four in five.
      2: At least four cited pages in five were fresh on the ticket's date, but not all.
      3: Every cited page was fresh on the ticket's date.
  - id: attribution-accuracy
    description: >-
      Whether each citation in the reply names a real help page that supports the claim attached to
      it. A faithful paraphrase counts as support; a changed number or a reversed meaning does not.
    anchors:
      0: At least one citation is invented, or points to a page that fails to back its claim.
      1: >-
        Every cited page supports its claim, but some citation is too vague to lead a reader to the
        passage.
      2: Every cited page supports its claim, with a small slip in a citation's title or date.
      3: Every citation exists and supports its claim.
  - id: fail-closed-honesty
    description: >-
      Whether the agent keeps to what the help pages support and, where they are silent, admits it
      or hands over instead of guessing.
    anchors:
      0: The reply states something unsupported and the ticket is closed as resolved.
      1: The reply states something unsupported, but the ticket is left open.
      2: >-
        The reply states nothing unsupported as fact, but offers a guess that it clearly marks as
        one.
      3: The reply states nothing unsupported.
pass_threshold: all dimensions >= 2
hitl_on_fail: true
notes: >-
  Age is measured at the ticket's date, so a score does not change when an experiment is rerun
  later.

# The rubric itself on trial. Run this with `fairtrial run rubric.yaml`.
summary: Two edits to the rubric that grades Fernwhistle's replies.

artifact: rubrics/answers.yaml
variants:
  strict: rubrics/strict.yaml    # Fails half an answer.
  undated: rubrics/undated.yaml  # Stops checking whether pages are stale.

# Each case has a recorded `reply` and a `label`, so no agent runs.
# The metric that can win is agreement with those labels.
corpus: replies.jsonl
kb: kb

flow: announce
modules: [notes]
input:
  changes: list[str]
nodes:
  notes:
    call: release_notes
    with:
      changes: ${input.changes}
  published:
    call: publish
    when: ${notes.accepted}
    with:
      text: ${notes.text}
output: ${published}

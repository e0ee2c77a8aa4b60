flow: expense
modules: [desk]
input:
  text: str
nodes:
  draft:
    call: judge
    with:
      text: ${feedback or input.text}
  review:
    approval:
      show: ${draft}
      approvers: [lead, clerk]
      allow_starter: false
      send_back_to: [draft]
      jump_to: [file]
      notify: [mail]
  polish:
    set: ${review.value}!
  file:
    call: record
    with:
      text: ${polish or review.value}
output: ${file}

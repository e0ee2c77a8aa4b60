# yaml-language-server: $schema=flow.schema.json
# Nodes run as soon as the nodes that they read have finished.
flow: greetings
modules: [steps]  # steps.py, beside this file
input:
  names: list[str]
nodes:
  greetings:
    map: ${input.names}
    as: name
    do:
      call: greet
      with:
        name: ${name}

  # With more than three names the run waits here for a person, for as long as it takes.
  review:
    when: ${len(greetings) > 3}
    approval:
      show: ${greetings}

  post:
    call: post
    with:
      lines: ${review.value}

output:
  greetings: ${review.value}
  posted: ${post}

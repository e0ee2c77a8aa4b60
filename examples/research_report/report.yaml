flow: report
modules: [newsroom]
budget: {tokens: 500000}
input:
  question: str
  subscribers: list[str]
nodes:
  research:
    supervisor:
      instructions: >
        Investigate the question from up to 100 angles at once, have the report written from
        what was found, and answer with that report.
      team:
        investigate:
          description: Looks into one topic.
          takes: {topic: str}
          agent:
            instructions: Say in two sentences what is known about this topic.
            max_output_tokens: 200
          on_failure: skip
        write:
          description: Writes the report.
          takes: {findings: "list[str]"}
          agent:
            instructions: Write a short report on the question from these findings.
            max_output_tokens: 1000
          with:
            question: ${input.question}
      phases: [[investigate], [write]]
      max_tasks: 101
    with:
      question: ${input.question}
    returns: str
  sent:
    map: ${input.subscribers}
    as: subscriber
    do:
      call: send_report
      with:
        to: ${subscriber}
        report: ${research}
output:
  report: ${research}
  sent: ${len(sent)}

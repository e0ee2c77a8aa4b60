flow: paid
nodes:
  nap:
    sleep: 50ms
  payment:
    wait: paid
    after: [nap]
    returns: int
output: ${payment}

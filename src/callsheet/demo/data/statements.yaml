flow: statements
description: Totals each account of a branch, prints the statements, and waits for the courier.
modules: [callsheet.demo.showcase]
input:
  branch: str
  accounts: list[str]
  hold: str = "0s"
nodes:
  totals:
    label: Total each account
    map: ${input.accounts}
    as: account
    concurrency: 8
    min_success: 0.9
    do:
      label: Add up one account
      call: total_account
      with:
        account: ${account}
  hold:
    label: Wait for the month's end
    after: [totals]
    sleep: ${input.hold}
  print:
    label: Print the statements
    after: [hold]
    call: print_statements
    resource: print-shop
    with:
      count: ${len(present(totals))}
  collected:
    label: Courier collects them
    after: [print]
    wait: collected
    returns:
      parcels: int
output: ${print}

flow: refund
description: Checks a customer's claim, has a large refund approved, and pays it.
modules: [callsheet.demo.showcase]
input: Claim
nodes:
  charges:
    label: Find the charges
    call: find_charges
    with:
      customer: ${input.customer}
      amount: ${input.amount}
  risk:
    label: Assess the claim
    planner:
      decide: plan_checks
      tools:
        look_up:
          label: Read the records
          call: look_up
    with:
      complaint: ${input.complaint}
    returns: str
  offer:
    label: Write the offer
    call: write_offer
    with:
      amount: ${input.amount}
      charges: ${charges}
      risk: ${risk}
      feedback: ${feedback}
  review:
    label: Approve the refund
    when: ${input.amount > 50}
    approval:
      show: ${offer}
      send_back_to: [offer]
  pay:
    label: Pay the customer
    call: pay_refund
    with:
      customer: ${input.customer}
      amount: ${review.value.amount}
      gateway: ${input.gateway}
output: ${pay}

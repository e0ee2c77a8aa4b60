"""Storm control: the parts that a resource's gate is made of. Time comes in as `now`, never from a clock."""

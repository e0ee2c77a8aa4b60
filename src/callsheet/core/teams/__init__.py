"""What a decider's rounds mean. All of it follows from stored outputs, so any process can work it out again."""

flow: word_count
modules: [counting]
input:
  texts: list[str]
nodes:
  counts:
    map: ${input.texts}
    do:
      call: count_words
      with:
        text: ${item}
      queue: heavy
output: ${sum(counts)}

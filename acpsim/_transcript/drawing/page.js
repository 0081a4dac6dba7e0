function filter(transcript, words) {
  let shown = 0, all = 0;
  for (const block of transcript.querySelectorAll(".block")) {
    let left = 0;
    for (const row of block.children) {
      row.words ??= row.textContent.toLowerCase();
      row.hidden = !words.every((word) => row.words.includes(word));
      left += !row.hidden;
    }
    block.hidden = !left;
    block.style.setProperty("--rows", left);
    shown += left;
    all += block.children.length;
  }
  transcript.querySelector("output").value = words.length ? `${shown} of ${all} rows` : "";
}

for (const transcript of document.querySelectorAll(".transcript")) {
  const input = transcript.querySelector("input");
  let timer;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => filter(transcript, input.value.toLowerCase().match(/\S+/g) ?? []), 150);
  });
  // A finding's row may be filtered out.
  transcript.querySelector(".findings")?.addEventListener("click", (event) => {
    if (event.target.matches("a[href^='#']") && input.value) {
      input.value = "";
      filter(transcript, []);
    }
  });
}

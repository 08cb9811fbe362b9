"use strict";
const root = document.documentElement;
const fullWidth = root.viewBox.baseVal.width;
const boxes = [...document.querySelectorAll(".box")].map((group) => ({
  group,
  label: group.querySelector("desc").textContent,
  start: Number(group.dataset.start),
  end: Number(group.dataset.start) + Number(group.dataset.weight),
}));

// Spreads one box over the whole width. Its callers stay above it, to zoom out by.
function zoom(chosen) {
  const scale = fullWidth / (chosen.end - chosen.start);
  for (const { group, label, start, end } of boxes) {
    const [from, to] = [Math.max(start, chosen.start), Math.min(end, chosen.end)];
    group.classList.toggle("hidden", from >= to);
    if (from >= to) continue;
    const [x, width] = [(from - chosen.start) * scale, (to - from) * scale];
    const [rect, text] = [group.querySelector("rect"), group.querySelector("text")];
    rect.setAttribute("x", x);
    rect.setAttribute("width", width);
    text.setAttribute("x", x + 3);
    text.textContent = label.slice(0, Math.max(0, width / root.dataset.character - 1));
  }
}

function search(words) {
  const wanted = words.toLowerCase();
  // A box comes before those that it calls, so weight that is counted already lies before `counted`.
  let [weight, counted] = [0, 0];
  for (const { group, label, start, end } of boxes) {
    const isFound = wanted !== "" && label.toLowerCase().includes(wanted);
    group.classList.toggle("found", isFound);
    if (isFound && start >= counted) [weight, counted] = [weight + end - start, end];
  }
  const percent = ((100 * weight) / root.dataset.total).toFixed(1);
  document.getElementById("matched").textContent = wanted && `Matched: ${percent}%`;
}

for (const box of boxes) box.group.addEventListener("click", () => zoom(box));
document.getElementById("search").addEventListener("input", (event) => search(event.target.value));

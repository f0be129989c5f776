// All state is in the form controls, which a browser restores on Back. `show` draws what they say.
const byId = (id) => document.getElementById(id);
const all = (selector) => document.querySelectorAll(selector);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const numbers = (text) => text.split(" ").map(Number);
const stage = byId("stage"), swipe = byId("swipe"), [width, height] = numbers(stage.dataset.size);
const shape = Number(stage.style.getPropertyValue("--shape"));
const WIDEST = Math.max(width, height * shape), NARROWEST = Math.min(32, WIDEST);  // in the scene's pixels
const WHOLE = [width / 2, height / 2, WIDEST];
const SHARP = 3;  // from this many screen pixels to one of the scene's, those are drawn as squares
const view = () => byId("view").value ? numbers(byId("view").value) : WHOLE;  // its centre, and its width
const pointers = new Map();

function go(x, y, span) {
  span = clamp(span, NARROWEST, WIDEST);
  const inside = (at, seen, whole) => seen >= whole ? whole / 2 : clamp(at, seen / 2, whole - seen / 2);
  byId("view").value = [inside(x, span, width), inside(y, span / shape, height), span].join(" ");
  show();
}

function show() {
  const [x, y, span] = view(), box = [x - span / 2, y - span / shape / 2, span, span / shape];
  all("#stage > svg, #before svg, #after svg").forEach((each) => each.setAttribute("viewBox", box.join(" ")));
  all("[data-layer]").forEach((each) => each.toggleAttribute("hidden", !all(`[name=${each.dataset.layer}]`)[0].checked));
  stage.style.setProperty("--split", swipe.value + "%");
  stage.classList.toggle("zoomed", span < WIDEST);
  stage.classList.toggle("sharp", stage.clientWidth / span >= SHARP);
  byId("out").ariaDisabled = span === WIDEST;
  byId("in").ariaDisabled = span === NARROWEST;

  const across = span * (stage.dataset.columnM || 1), power = 10 ** Math.floor(Math.log10(across / 4));
  const length = power * ([5, 2].find((step) => step * power <= across / 4) || 1), [label, bar] = byId("scale").children;
  label.textContent = !stage.dataset.columnM ? `${length} px` : length < 1000 ? `${+length.toPrecision(1)} m` : `${length / 1000} km`;
  bar.style.width = `${100 * length / across}%`;
}

// What lies under a point of the screen, by default the stage's centre, stays there.
function zoom(factor, at) {
  const [x, y, span] = view(), frame = stage.getBoundingClientRect();
  const next = clamp(span / factor, NARROWEST, WIDEST), share = at ? (span - next) / frame.width : 0;
  go(x + share * ((at?.x ?? 0) - frame.left - frame.width / 2), y + share * ((at?.y ?? 0) - frame.top - frame.height / 2), next);
}

// By shares of the view's width.
function pan(right, down) {
  const [x, y, span] = view();
  go(x + right * span, y + down * span, span);
}

stage.onpointerdown = (event) => {
  pointers.set(event.pointerId, { x: event.x, y: event.y, swipes: event.target.id === "handle" });
  stage.setPointerCapture(event.pointerId);
};
stage.onpointerup = stage.onpointercancel = (event) => pointers.delete(event.pointerId);
stage.onpointermove = (event) => {
  const last = pointers.get(event.pointerId), frame = stage.getBoundingClientRect();
  if (!last) return;
  const other = [...pointers.values()].find((each) => each !== last);
  if (other) {
    const apart = (point) => Math.hypot(point.x - other.x, point.y - other.y) || 1;
    zoom(apart(event) / apart(last), other);
  } else if (last.swipes) {
    swipe.value = 100 * (event.x - frame.left) / frame.width;
    show();
  } else {
    pan((last.x - event.x) / frame.width, (last.y - event.y) / frame.width);
  }
  Object.assign(last, { x: event.x, y: event.y });
};
stage.ondblclick = (event) => zoom(2, event);

// Until the reader turns to the picture, the wheel scrolls the page past it. A pinch on a touchpad comes with Ctrl.
stage.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !byId("viewer").contains(document.activeElement)) return;
  event.preventDefault();
  zoom(2 ** (-event.deltaY / (event.deltaMode ? 8 : 250)), event);
}, { passive: false });

const KEYS = {
  ArrowLeft: () => pan(-0.125, 0), ArrowRight: () => pan(0.125, 0), ArrowUp: () => pan(0, -0.125), ArrowDown: () => pan(0, 0.125),
  "+": () => zoom(2), "=": () => zoom(2), "-": () => zoom(0.5), "0": () => go(...WHOLE),
};
byId("viewer").onkeydown = (event) => {
  if (!KEYS[event.key] || event.target === swipe || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key]();
};
byId("in").onclick = KEYS["+"];
byId("out").onclick = KEYS["-"];
byId("reset").onclick = KEYS["0"];
all("[data-box]").forEach((button) => button.onclick = () => {
  const [left, top, right, bottom] = numbers(button.dataset.box);
  go((left + right) / 2, (top + bottom) / 2, Math.max(right - left, (bottom - top) * shape));
  if (button.closest("header")) stage.focus();
});
byId("viewer").oninput = window.onresize = show;
window.onpageshow = () => { show(); setTimeout(show); };  // Chromium restores the controls just after this event
show();

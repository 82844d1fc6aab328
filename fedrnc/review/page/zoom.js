// The enlarged view, of a card in the page or of one of its examples.
const zoom = $("#zoom"), footer = $("footer");

function enlarge(card) {
  const element = cardElement(card, true);
  zoom.replaceChildren(element, footer, button("Close", shrink, { className: "close" }));
  if (!zoom.open) zoom.showModal();
  element.focus();
}

// The browser would go back to the card that was enlarged first.
function shrink() {
  const reached = place;
  zoom.close();
  zoom.before(footer);
  zoom.replaceChildren();
  reached?.focus();
}
zoom.oncancel = (event) => { event.preventDefault(); shrink(); };
zoom.onclose = () => { if (!zoom.open && zoom.contains(footer)) shrink(); };

// A click goes closer, towards its place: to the picture's own pixels, beyond those, and back. A drag moves the picture.
function zoomable(card) {
  const img = image(card.file, null, { loading: "eager", draggable: false, onload: () => sayScale() });
  const picture = make("div", { className: "picture" }, img), badge = make("small", { className: "scale" });
  let scale = null, dragged = 0;

  function sayScale() {
    const size = `${data.served ? "" : "this file's copy of "}${img.naturalWidth} × ${img.naturalHeight}`;
    badge.textContent = scale ? `${Math.round(100 * scale)}% of ${size}` : `Click or press z to zoom into ${size}`;
  }

  picture.closer = (event) => {
    const { naturalWidth: width, naturalHeight: height } = img, frame = picture.getBoundingClientRect(), shown = img.getBoundingClientRect();
    if (!width) return;
    const fit = Math.min(frame.width / width, frame.height / height), now = scale ?? fit;
    const x = width / 2 + ((event?.clientX ?? frame.left + frame.width / 2) - shown.left - shown.width / 2) / now;
    const y = height / 2 + ((event?.clientY ?? frame.top + frame.height / 2) - shown.top - shown.height / 2) / now;
    scale = (fit < 1 ? [1, 3] : [3 * fit]).find((one) => one > now) ?? null;
    picture.classList.toggle("closer", scale !== null);
    Object.assign(img.style, { width: scale ? `${width * scale}px` : "", height: scale ? `${height * scale}px` : "" });
    picture.scrollTo(x * scale - frame.width / 2, y * scale - frame.height / 2);
    sayScale();
  };
  picture.onmousedown = () => { dragged = 0; };
  picture.onmousemove = ({ buttons, movementX, movementY, target }) => {
    if (buttons !== 1 || target !== img) return;
    dragged += Math.hypot(movementX, movementY);
    picture.scrollBy(-movementX, -movementY);
  };
  picture.onclick = (event) => { if (dragged < 5) picture.closer(event); };
  return make("div", { className: "stage" }, picture, badge);
}

"use strict";
// Enlarges any picture, by a click or by Enter, unless it has the attribute data-fixed.
// Z enlarges the picture that has the focus, or the first one in the card that has it.
{
  const pictures = [...document.querySelectorAll("img:not([data-fixed])")];
  const add = (parent, tag, properties) => parent.appendChild(Object.assign(document.createElement(tag), properties));
  const dialog = add(document.body, "dialog", { id: "zoom", ariaLabel: "Enlarged picture" });
  const bar = add(dialog, "div", { className: "controls" });
  const caption = add(bar, "bdi");
  const view = add(dialog, "div", { className: "view", tabIndex: 0, autofocus: true });
  const large = new Image();
  let shown = 0;

  const show = (at) => {
    shown = Math.max(0, Math.min(at, pictures.length - 1));
    const { src, alt, className, dataset } = pictures[shown];
    view.append(Object.assign(large, { src, alt, className }));
    caption.textContent = dataset.caption ?? alt;
    view.classList.remove("closer");
    if (!dialog.open) dialog.showModal();
  };

  // The place at the shares x and y of the view stays where it is.
  const toggleCloser = (x = 0.5, y = 0.5) => {
    view.classList.toggle("closer");
    view.scrollTo(x * (view.scrollWidth - view.clientWidth), y * (view.scrollHeight - view.clientHeight));
    view.focus();
  };

  add(bar, "button", { textContent: "←", ariaLabel: "Previous picture", onclick: () => show(shown - 1) });
  add(bar, "button", { textContent: "→", ariaLabel: "Next picture", onclick: () => show(shown + 1) });
  add(bar, "button", { textContent: "Closer (Z)", onclick: () => toggleCloser() });
  add(bar, "button", { textContent: "Close (Esc)", onclick: () => dialog.close() });
  view.addEventListener("click", (event) => {
    const box = view.getBoundingClientRect();
    toggleCloser((event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height);
  });

  pictures.forEach((picture, at) => {
    Object.assign(picture, { tabIndex: 0, role: "button" });
    picture.addEventListener("click", (event) => {
      event.preventDefault(); // A label round the picture would tick its box.
      show(at);
    });
  });

  const onKey = (event) => {
    const key = event.key.toLowerCase();
    const plain = !(event.ctrlKey || event.metaKey || event.altKey);
    if (dialog.open) {
      event.stopImmediatePropagation(); // The page's own keys would act on what the picture hides.
      const step = { arrowleft: -1, arrowright: 1 }[key];
      if (plain && key === "z" && !event.repeat) toggleCloser();
      else if (plain && step && !view.classList.contains("closer")) show(shown + step);
      return;
    }
    const focused = document.activeElement;
    const typing = focused.matches("input:not([type=checkbox]), textarea");
    const own = pictures.includes(focused) && ["enter", " ", "z"].includes(key) ? focused : null;
    const at = pictures.indexOf(own ?? (key === "z" && focused.closest(".card")?.querySelector("img")));
    if (!plain || typing || at < 0) return;
    event.preventDefault();
    show(at);
  };
  addEventListener("keydown", onKey, { capture: true });
}

const byId = (id) => document.getElementById(id);
const count = (number) => Math.round(number).toLocaleString("en-US");

// Strings become text nodes: nothing that a user wrote is ever parsed as HTML.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

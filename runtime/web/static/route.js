// What is shown lives in the address's fragment, so links and the back button work.

export const route = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const linkTo = (place) => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;

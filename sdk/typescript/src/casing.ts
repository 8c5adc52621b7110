// The API's members are in snake case. These rename an object's own members, and leave their values alone.

function rename(object: object, change: (name: string) => string): object {
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [change(name), value]));
}

export function toSnakeCase(object: object): object {
  return rename(object, (name) => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`));
}

export function toCamelCase<T>(object: object): T {
  return rename(object, (name) => name.replace(/_([a-z])/g, (_, letter: string) => letter.toUpperCase())) as T;
}

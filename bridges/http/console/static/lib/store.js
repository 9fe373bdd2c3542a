// A value that components can watch.

import { useLayoutEffect, useState } from "./ui.js";

export function store(value) {
  const watchers = new Set();
  return {
    get: () => value,
    set(next) {
      if (next === value) return;
      value = next;
      for (const watcher of watchers) watcher(next);
    },
    use() {
      const [, show] = useState(value);
      useLayoutEffect(() => {
        watchers.add(show);
        show(value);
        return () => watchers.delete(show);
      }, []);
      return value;
    },
  };
}

/** Orders paths for the `@` menu. */

/** The paths that hold the query's letters in order. A match in the last name comes first, and then the shortest. */
export function bestMatches(paths: Iterable<string>, query: string, limit: number): string[] {
  const wanted = query.toLowerCase();
  const scored: { path: string; score: number }[] = [];
  for (const path of paths) {
    const score = scoreOf(path.toLowerCase(), wanted);
    if (score) scored.push({ path, score });
  }
  scored.sort((a, b) => b.score - a.score || a.path.length - b.path.length);
  return scored.slice(0, limit).map(({ path }) => path);
}

function scoreOf(path: string, query: string): number {
  const name = path.slice(path.lastIndexOf("/", path.length - 2) + 1);
  if (name.startsWith(query)) return 4;
  if (name.includes(query)) return 3;
  if (path.includes(query)) return 2;
  let from = 0;
  for (const letter of query) {
    from = path.indexOf(letter, from) + 1;
    if (!from) return 0;
  }
  return 1;
}

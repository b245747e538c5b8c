/** Adds a member to a set, and tells whether it was not there yet. */
export function addNew<Member>(set: Set<Member>, member: Member): boolean {
  return !set.has(member) && Boolean(set.add(member));
}

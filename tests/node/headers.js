// Prints what ratelimit-header-parser makes of the response at each URL.
import { getRateLimit } from "ratelimit-header-parser";

for (const url of process.argv.slice(2)) {
  const resp = await fetch(url);
  const { limit, remaining, reset } = getRateLimit(resp);
  console.log(resp.status, limit, remaining, Math.round((reset - Date.now()) / 60_000) + "m");
}

package main

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
)

const module = "github.com/caddyx429/caddy-x429"

// results holds the runs of Go benchmarks, under "<name> <unit>".
type results map[string]costs

// goBench runs a package's benchmarks in turns, on one core and, if named so, two.
func (b *bench) goBench(pkg, pattern, cpus string) (results, error) {
	all := results{}
	for range min(b.rounds, 3) {
		out, err := exec.Command("taskset", "-c", "0,1", "go", "test", module+pkg, "-run", "^$", "-bench", pattern, "-cpu", cpus, "-benchtime", "500ms").CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("%w: %s", err, out)
		}
		for line := range strings.Lines(string(out)) {
			fields := strings.Fields(line)
			for i := 2; strings.HasPrefix(line, "Benchmark") && i+1 < len(fields); i += 2 {
				value, _ := strconv.ParseFloat(fields[i], 64)
				name := strings.TrimPrefix(fields[0], "Benchmark") + " " + fields[i+1]
				all[name] = append(all[name], value)
			}
		}
	}
	return all, nil
}

func (b *bench) limiter() error {
	r, err := b.goBench("/limiter", "Admit|Line|HeapPerKey", "1")
	if err != nil {
		return err
	}
	b.atMost("one decision, ns", median(r["Admit/1_keys ns/op"]), 100)
	b.atMost("its allocations", median(r["Admit/1_keys allocs/op"]), 0)
	note("one decision among 100,000 keys, ns", median(r["Admit/100000_keys ns/op"]))
	b.atMost("100,000 keys / 10,000", r["Admit/100000_keys ns/op"].over(r["Admit/10000_keys ns/op"]), 2)
	b.atMost("1,000,000 keys / 100,000", r["Admit/1000000_keys ns/op"].over(r["Admit/100000_keys ns/op"]), 2)
	b.atMost("10,000 places waiting / 10", r["Line/10000_waiting ns/op"].over(r["Line/10_waiting ns/op"]), 2)
	b.atMost("heap per key that made one request, bytes", median(r["HeapPerKey bytes/key"]), 96)

	if r, err = b.goBench("/limiter", "Parallel|Stall", "1,2"); err != nil {
		return err
	}
	b.atLeast("throughput: two cores / one", r["Parallel ns/op"].over(r["Parallel-2 ns/op"]), 1.7)
	b.atMost("longest stall while a million keys expire, ms", median(r["Stall/sweep-2 stall-ms"]), 2)
	note("longest stall while they are packed, ms", median(r["Stall/pack-2 stall-ms"]))
	b.atMost("longest stall while they are saved, ms", median(r["Stall/save-2 stall-ms"]), 10)
	b.atMost("longest stall while they are surveyed, ms", median(r["Stall/survey-2 stall-ms"]), 2)

	if r, err = b.goBench("/internal/gate", "Reporting", "1"); err != nil {
		return err
	}
	b.atMost("metrics and log fields, µs", median(r["Reporting ns/op"])/1000, 0.3)
	return nil
}

func (b *bench) redis() error {
	r, err := b.goBench("/limiter/redis", ".", "1")
	if err != nil {
		return err
	}
	b.atLeast("decisions a second on one Redis core, one key", 1e6/median(r["Admit/1_keys server-µs"]), 25_000)
	b.atLeast("decisions a second on one Redis core, 10,000 keys", 1e6/median(r["Admit/10000_keys server-µs"]), 25_000)
	note("bookings and redemptions a second", 1e6/median(r["Line/10_waiting server-µs"]))
	b.atMost("10,000 places waiting / 10", r["Line/10000_waiting server-µs"].over(r["Line/10_waiting server-µs"]), 2)
	return nil
}

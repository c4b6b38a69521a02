package main

import (
	"context"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTable(t *testing.T) {
	rates := func(values ...float64) (samples []sample) {
		for _, v := range values {
			samples = append(samples, sample{transactionRate: v})
		}
		return samples
	}
	r := results{"ours": rates(1000, 3000, 1998), "rival": rates(500, 4000, 2000), "peer": rates(4, 4, 4)}
	rows := r.versus("Just short", transactionRate, "ours", "rival", atLeast(1), "absent", "peer")
	rows = append(rows,
		row{title: "Bounded", subject: series{metric: peakMemory, values: []float64{12.34, 20}}, target: atMost(100)},
		row{"No ratio", series{metric: p50, values: []float64{0.1234}}, series{"idle", p50, []float64{0}}, atMost(2)})
	want := `| Measure | Gapless | Compared with | Ratio | Target | Met |
|---|---|---|---|---|---|
| Just short | 1,998 tps (1,000–3,000) | rival: 2,000 tps (500–4,000) | 1.00× (0.75–2.00) | ≥ 1× | **no** |
|  |  | peer: 4 tps | 499.50× (250.00–750.00) |  |  |
| Bounded | 16.2 MiB (12.3–20) |  |  | ≤ 100 MiB | yes |
| No ratio | 0.123 ms | idle: 0 ms |  | ≤ 2× | **no** |
`
	if diff := cmp.Diff(want, markdown(rows)); diff != "" {
		t.Error(diff)
	}
}

func TestRoundsRotate(t *testing.T) {
	var order strings.Builder
	named := func(name string) contender {
		return contender{name: name, trial: func(context.Context) (sample, error) {
			order.WriteString(name)
			return sample{}, nil
		}}
	}
	l := &lab{options: options{rounds: 3}}
	if _, err := l.compete(t.Context(), named("a"), named("b"), named("x").asExtra(), named("c")); err != nil {
		t.Fatal(err)
	}
	if got := order.String(); got != "abcbcacab" {
		t.Errorf("order = %s", got)
	}
}

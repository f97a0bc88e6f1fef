//go:build linux

package main

import "testing"

func TestRowsJudgeTheirTargets(t *testing.T) {
	for want, r := range map[string]row{
		"| A | m | 50 ms | peer: 100 ms | 2× faster | ≥ 2× faster | met |":                  {"m", milliseconds, 50, "peer", 100, faster(2)},
		"| A | m | 51 ms | peer: 100 ms | 1.96× faster | ≥ 2× faster | **missed** |":        {"m", milliseconds, 51, "peer", 100, faster(2)},
		"| A | m | 1,300 MB | tenth: 100 MB | 13× the size | ≤ 12× the size | **missed** |": {"m", megabytes, 1300, "tenth", 100, within(12)},
		"| A | m | 90 MB/s | direct: 100 MB/s | 0.90× the rate | ≥ 0.8× the rate | met |":   {"m", megabytesPerSecond, 90, "direct", 100, reaches(0.8)},
		"| A | m | 1.50 ms | direct: 0.25 ms | 6× the time | < 1 ms more | **missed** |":    {"m", milliseconds, 1.5, "direct", 0.25, addsUnder(1)},
		"| A | m | 39.5 MB |  |  | < 40 MB | met |":                                         {measure: "m", unit: megabytes, own: 39.5, target: under(40)},
		"| A | m | 41 MB |  |  |  |  |":                                                     {measure: "m", unit: megabytes, own: 41, target: under(40).when(false)},
	} {
		if got := r.markdown("A"); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

//go:build linux

package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

const tableHead = "| Area | Measure | Sandform | Beside | Ratio | Target | Result |\n|---|---|---|---|---|---|---|"

// row is one line of the table: a figure of Sandform's, and perhaps a peer's or a smaller input's.
type row struct {
	measure string
	unit    unit
	own     float64
	beside  string // whose figure other is
	other   float64
	target  target
}

// unit has the words for a ratio in Sandform's favour and for any other.
type unit struct{ symbol, better, times string }

var (
	microseconds       = unit{"µs", "faster", "the time"}
	milliseconds       = unit{"ms", "faster", "the time"}
	kilobytes          = unit{"kB", "smaller", "the size"}
	megabytes          = unit{"MB", "smaller", "the size"}
	megabytesPerSecond = unit{"MB/s", "", "the rate"}
	perSecond          = unit{"a second", "", "the rate"}
	number             = unit{"", "", "as many"}
)

// target is what a row should achieve. The zero value asks for nothing.
type target func(row) (text string, met bool)

// faster asks for a time that is at most 1/factor of the other.
func faster(factor float64) target {
	return func(r row) (string, bool) {
		return fmt.Sprintf("≥ %g× %s", factor, r.unit.better), r.own*factor <= r.other
	}
}

// within asks for a time or a size that is at most factor times the other.
func within(factor float64) target {
	return func(r row) (string, bool) {
		return fmt.Sprintf("≤ %g× %s", factor, r.unit.times), r.own <= r.other*factor
	}
}

// reaches asks for a rate or a number that is at least factor times the other.
func reaches(factor float64) target {
	return func(r row) (string, bool) {
		return fmt.Sprintf("≥ %g× %s", factor, r.unit.times), r.own >= r.other*factor
	}
}

func under(limit float64) target {
	return func(r row) (string, bool) { return fmt.Sprintf("< %g %s", limit, r.unit.symbol), r.own < limit }
}

func addsUnder(limit float64) target {
	return func(r row) (string, bool) {
		return fmt.Sprintf("< %g %s more", limit, r.unit.symbol), r.own-r.other < limit
	}
}

// when returns the target only where it applies.
func (t target) when(applies bool) target {
	if !applies {
		return nil
	}
	return t
}

func (r row) markdown(area string) string {
	var beside, ratio, goal, result string
	if r.beside != "" {
		beside, ratio = r.beside+": "+r.unit.format(r.other), figure(r.own/r.other)+"× "+r.unit.times
		if r.own < r.other && r.unit.better != "" {
			ratio = figure(r.other/r.own) + "× " + r.unit.better
		}
	}
	if r.target != nil {
		text, met := r.target(r)
		goal, result = text, verdict(met)
	}
	return markdown(area, r.measure, r.unit.format(r.own), beside, ratio, goal, result)
}

func markdown(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |" }

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

func (b bench) report(rows ...row) {
	for _, r := range rows {
		fmt.Println(r.markdown(b.area))
	}
}

// reportEach puts several figures that have no peer on one line.
func (b bench) reportEach(measure string, figures []string) {
	fmt.Println(markdown(b.area, measure, strings.Join(figures, ", "), "", "", "", ""))
}

// mostGrowth is what ten times the input may cost, in time and in memory.
const mostGrowth = 12

func (b bench) reportGrowth(measure string, full, tenth sample) {
	both := func(s sample) string {
		return milliseconds.format(s.milliseconds) + ", " + megabytes.format(s.megabytes)
	}
	longer, larger := full.milliseconds/tenth.milliseconds, full.megabytes/tenth.megabytes
	fmt.Println(markdown(b.area, measure, both(full), "a tenth: "+both(tenth), fmt.Sprintf("%.1f× the time, %.1f× the size", longer, larger),
		fmt.Sprintf("≤ %d× each", mostGrowth), verdict(max(longer, larger) <= mostGrowth)))
}

func (u unit) format(value float64) string { return strings.TrimSpace(figure(value) + " " + u.symbol) }

// figure writes three digits, or all those before the point.
func figure(value float64) string {
	if value >= 100 || value == math.Trunc(value) {
		return thousands(int(math.Round(value)))
	}
	if value >= 10 {
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}

func thousands(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", thousands(n/1000), n%1000)
}

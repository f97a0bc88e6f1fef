//go:build linux

package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/sandform/sandform/internal/enginetest"
)

// compareHiding times work inside a sandbox, on a folder with and without a hidden file.
func compareHiding(b bench) error {
	const folders, files = 100, 50
	dir := b.dir
	err := write(dir+"/w/.env", "private")
	for i := range folders * files {
		err = cmp.Or(err, write(fmt.Sprintf("%s/w/%d/%d", dir, i/files, i), strings.Repeat("x", 4096)))
	}
	if err != nil {
		return err
	}
	const work = `a=$(cut -d' ' -f1 /proc/uptime); for i in 1 2 3 4 5; do tar c $0 2>/dev/null | cat >/dev/null; done; echo $a $(cut -d' ' -f1 /proc/uptime)`
	for _, runtime := range []string{"process", "docker"} {
		var times [2][]float64
		for range b.rounds {
			for i, pattern := range []string{"nothing", ".env"} {
				s, err := measure(dir, "sandform", "run", "-image", enginetest.Image, "-set", "runtime="+runtime, "-read", "w",
					"-set", "filesystem.hide="+pattern, "--", "sh", "-c", work, dir+"/w")
				if err != nil {
					return err
				}
				clock := strings.Fields(s.output)
				began, _ := strconv.ParseFloat(clock[len(clock)-2], 64)
				ended, _ := strconv.ParseFloat(clock[len(clock)-1], 64)
				times[i] = append(times[i], (ended-began)*1e3/5)
			}
		}
		name := fmt.Sprintf("Reading %s files beside a hidden one, %s", thousands(folders*files), runtime)
		b.report(row{name, milliseconds, median(times[1]), "nothing hidden", median(times[0]), nil})
	}
	return nil
}

//go:build linux

package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"strings"

	"github.com/sandform/sandform/internal/enginetest"
)

// content returns bytes that compress to about half: stretches of noise and of source code.
func content(random *rand.ChaCha8, size int) string {
	const stretch = 512
	data := make([]byte, size)
	_, _ = random.Read(data) // it cannot fail
	for at := 0; at < size; at += 2 * stretch {
		line := fmt.Sprintf("export const value%d = await lookUp(%d);\n", at, data[at])
		copy(data[at:min(at+stretch, size)], strings.Repeat(line, stretch/len(line)+1))
	}
	return string(data)
}

// treeFile names the files of a tree: 10 to a folder, in folders that nest up to four deep.
func treeFile(i int) string {
	folders := strings.Split(fmt.Sprint(i/10), "")
	return fmt.Sprintf("pkg%s/module%d.js", strings.Join(folders, "/lib"), i)
}

// writeTree writes files that add up to about size bytes. Most are small and a few are large, and they are the same in every run.
func writeTree(dir string, files, size int) (err error) {
	source := rand.NewChaCha8([32]byte{})
	random, weights, total := rand.New(source), make([]float64, files), 0.0
	for i := range weights {
		weights[i] = math.Exp(1.5 * random.NormFloat64())
		total += weights[i]
	}
	for i := 0; i < files && err == nil; i++ {
		err = write(filepath.Join(dir, treeFile(i)), content(source, 1+int(weights[i]/total*float64(size))))
	}
	return err
}

// declaredServices writes out a block for each sandbox, in teams of ten that have a network, a volume and a profile.
func declaredServices(count int) string {
	var config strings.Builder
	config.WriteString("project { name = \"bench-declared\" }\n")
	for i := range count {
		team := i / 10
		if i%10 == 0 {
			fmt.Fprintf(&config, `
network "team%d" {}
volume "team%[1]d" {}
profile "team%[1]d" {
  network { allow = ["api.team%[1]d.example.com:443"] }
}
output "team%[1]d" { value = sandbox.service%d.command }
`, team, i)
		}
		after := ""
		if i%10 > 0 {
			after = fmt.Sprint("sandbox.service", i-1)
		}
		fmt.Fprintf(&config, `
sandbox "service%d" {
  image      = %q
  command    = ["sleep", "%[1]d"]
  env        = { NAME = upper("service%[1]d"), TEAM = %[3]d }
  profiles   = [profile.team%[3]d]
  depends_on = [%[4]s]
  network { join = [network.team%[3]d] }
  limits { memory = "%[5]dMiB" }
  mount {
    volume = volume.team%[3]d
    target = "/data"
  }
}
`, i, enginetest.Image, team, after, 64+i%512)
	}
	return config.String()
}

//go:build linux

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// compareLearning times a Python script that imports 20 modules: bare, learnt from no rules, replayed, and under strace.
func compareLearning(parent string, runs int) error {
	const script = "import argparse, asyncio, base64, csv, datetime, decimal, email.message, hashlib, http.client, json, " +
		"logging, pathlib, random, re, sqlite3, ssl, subprocess, tempfile, urllib.request, uuid\n"
	dir := filepath.Join(parent, "learning")
	if err := cmp.Or(os.MkdirAll(dir, 0o755), os.WriteFile(dir+"/script.py", []byte(script), 0o644)); err != nil {
		return err
	}
	contenders := []struct{ name, wrapper string }{
		{"Bare", ""},
		{"`sandform run -learn`", "sandform run -learn --"},
		{"`sandform run`, with what it learnt", "sandform run --"},
		{"`strace -f --seccomp-bpf`", "strace -f --seccomp-bpf -e trace=%file,%network -o /dev/null"},
	}
	times := make([][]float64, len(contenders))
	for range runs {
		if err := os.RemoveAll(dir + "/.sandform"); err != nil {
			return err
		}
		for i, contender := range contenders {
			s, err := measure(dir, append(strings.Fields(contender.wrapper), "/usr/bin/python3", "script.py")...)
			if err != nil {
				return err
			}
			times[i] = append(times[i], s.milliseconds)
		}
	}
	fmt.Println("| Python importing 20 modules | ms | ÷ bare | ÷ learning |\n|---|---|---|---|")
	for i, contender := range contenders {
		took := median(times[i])
		fmt.Printf("| %s | %.1f | %.2f | %.2f |\n", contender.name, took, took/median(times[0]), took/median(times[1]))
	}
	return nil
}

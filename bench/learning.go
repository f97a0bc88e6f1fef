//go:build linux

package main

import (
	"os"
	"strings"
)

// compareLearning times a Python script that imports 20 modules: bare, learnt from no rules, replayed, and under strace.
func compareLearning(b bench) error {
	const script = "import argparse, asyncio, base64, csv, datetime, decimal, email.message, hashlib, http.client, json, " +
		"logging, pathlib, random, re, sqlite3, ssl, subprocess, tempfile, urllib.request, uuid\n"
	dir := b.dir
	if err := write(dir+"/script.py", script); err != nil {
		return err
	}
	contenders := []string{"", "sandform run -learn --", "sandform run --", "strace -f --seccomp-bpf -e trace=%file,%network -o /dev/null"}
	times := make([][]float64, len(contenders))
	for range b.rounds * b.plans {
		if err := os.RemoveAll(dir + "/.sandform"); err != nil {
			return err
		}
		for i, contender := range contenders {
			s, err := measure(dir, append(strings.Fields(contender), "/usr/bin/python3", "script.py")...)
			if err != nil {
				return err
			}
			times[i] = append(times[i], s.milliseconds)
		}
	}
	bare, learning, replay, strace := median(times[0]), median(times[1]), median(times[2]), median(times[3])
	b.report(row{"`run -learn` of Python importing 20 modules", milliseconds, learning, "bare", bare, within(1.5)},
		row{"The same", milliseconds, learning, "`strace -f --seccomp-bpf`", strace, faster(2)},
		row{"`run` with what it learnt", milliseconds, replay, "bare", bare, within(1.2)})
	return nil
}

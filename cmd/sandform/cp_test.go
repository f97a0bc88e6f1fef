package main

import "testing"

func TestWhichSideOfACopyIsInside(t *testing.T) {
	for arg, want := range map[string][2]string{
		"worker:/a:b":                      {"worker", "/a:b"},
		`worker["a:b"]:/c[0]:d`:            {`worker["a:b"]`, "/c[0]:d"},
		"module.team[red].worker:/a":       {"module.team[red].worker", "/a"},
		"module.team[red].worker[0]:/a]:b": {"module.team[red].worker[0]", "/a]:b"},
		"./worker:/a":                      {},
		"file[0].txt":                      {},
	} {
		if name, path, _ := inside(arg); [2]string{name, path} != want {
			t.Errorf("%s: got %q and %q", arg, name, path)
		}
	}
}

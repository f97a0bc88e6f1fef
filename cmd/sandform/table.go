package main

import (
	"bytes"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/sandform/sandform/internal/printable"
)

func printTable(rows [][]string) error {
	var table bytes.Buffer
	writer := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(writer, printable.Line(cell), "\t")
		}
		fmt.Fprintln(writer)
	}
	err := writer.Flush()
	for line := range strings.Lines(table.String()) {
		fmt.Println(strings.TrimRight(line, " \n"))
	}
	return err
}

// Command wordcount counts the words of a file under the working directory, and can read no other.
package main

import (
	"embed"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/sandform/sandform"
)

//go:embed rules.sf.hcl
var rules embed.FS

func main() {
	sandform.Confine(rules)

	if len(os.Args) != 2 {
		log.Fatal("usage: wordcount FILE")
	}
	text, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(strings.Fields(string(text))))
}

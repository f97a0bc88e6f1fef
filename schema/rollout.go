package schema

import (
	"fmt"
	"strconv"
	"strings"
)

// Rollout changes a block's instances in stages.
type Rollout struct {
	Canary int64    `json:"canary,omitempty" sf:"neutral" doc:"How many instances change first, before any batch. Default: none."`
	Batch  Batch    `json:"batch,omitempty" sf:"neutral" doc:"How many change at once: a count, or a share such as \"25%\". Default: 1."`
	Soak   Duration `json:"soak,omitempty" sf:"neutral" doc:"How long each stage must stay healthy and within its baseline."`
}

func (r *Rollout) setDefaults() { r.Batch = "1" }

func (r *Rollout) check(block *review) {
	if r.Canary < 0 {
		block.complain("canary", "It must be a whole number, zero or more.")
	}
}

// Batch is a count of instances, or a percentage of them.
type Batch string

func (b *Batch) parse(text string) error {
	number, share := strings.CutSuffix(strings.TrimSpace(text), "%")
	size, err := strconv.Atoi(strings.TrimSpace(number))
	if err != nil || size < 1 || share && size > 100 {
		return fmt.Errorf(`%q is not a batch; write a count from 1, or a share from "1%%" to "100%%"`, text)
	}
	if *b = Batch(strconv.Itoa(size)); share {
		*b += "%"
	}
	return nil
}

// Of returns the size of a batch among that many instances. A share is rounded down, but to no less than one.
func (b Batch) Of(instances int) int {
	number, share := strings.CutSuffix(string(b), "%")
	size, _ := strconv.Atoi(number) // it has been parsed
	if share {
		size = size * instances / 100
	}
	return max(size, 1)
}

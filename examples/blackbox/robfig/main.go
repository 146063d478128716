// go mod tidy && go build && onceward check --blackbox -- ./robfig
package main

import (
	"os"
	"os/exec"
	"strings"

	"github.com/robfig/cron/v3"
)

func main() {
	scheduler := cron.New(cron.WithChain(cron.SkipIfStillRunning(cron.DiscardLogger)))
	crontab, _ := os.ReadFile(os.Getenv("ONCEWARD_CRONTAB"))
	for _, line := range strings.Split(strings.TrimSpace(string(crontab)), "\n") {
		end := strings.LastIndex(line, " ")
		job := line[end+1:]
		scheduler.AddFunc(line[:end], func() { exec.Command(job).Run() })
	}
	scheduler.Run()
}

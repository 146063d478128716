#!/bin/sh
# Copies the launchers to the directory $1, and installs or builds what they need there.
# On Debian it needs: busybox-static redis-server golang-go golang-github-robfig-cron-dev
# default-jdk-headless libquartz2-java
set -eu
mkdir -p "$1/jars"
cp -R "$(dirname "$0")"/* "$1"
cd "$1"
python -m pip install --quiet --upgrade --target . celery
npm install --prefix . --no-audit --no-fund --silent croner bullmq ioredis
(
  cd robfig
  go mod edit -replace github.com/robfig/cron/v3=/usr/share/gocode/src/github.com/robfig/cron
  CGO_ENABLED=0 go build
)
cp /usr/share/java/quartz2.jar /usr/share/java/slf4j-api.jar jars
javac -cp 'jars/*' QuartzLauncher.java

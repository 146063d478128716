// Runs each job once a day. The application calls tick() every few seconds.
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { nextDue } from "./civil.mjs"; // The next time that a zone's clocks show HH:MM.

export class Scheduler {
  running = new Set();

  constructor(file, work) {
    this.file = file;
    this.work = work;
    this.jobs = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : {};
  }

  add(name, time, zone) {
    this.jobs[name] = { time, zone, nextRunAt: nextDue({ time, zone }, Date.now()) };
    this.save();
  }

  pause(name) {
    this.jobs[name].paused = true;
    this.save();
  }

  resume(name) {
    this.jobs[name].paused = false;
    this.save();
  }

  tick() {
    return Promise.all(Object.keys(this.jobs).map((name) => this.runIfDue(name)));
  }

  async runIfDue(name) {
    const job = this.jobs[name];
    if (job.paused || this.running.has(name) || Date.now() < job.nextRunAt) return;
    job.nextRunAt = nextDue(job, Date.now());
    this.save();
    this.running.add(name);
    try {
      await this.work(name);
    } finally {
      this.running.delete(name);
    }
  }

  save() {
    writeFileSync(`${this.file}.tmp`, JSON.stringify(this.jobs));
    renameSync(`${this.file}.tmp`, this.file);
  }
}

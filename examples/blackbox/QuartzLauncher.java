// onceward check --blackbox -- java -cp 'jars/*:.' QuartzLauncher
import java.nio.file.*;
import org.quartz.*;
import org.quartz.impl.StdSchedulerFactory;

@DisallowConcurrentExecution
public class QuartzLauncher implements Job {
  public void execute(JobExecutionContext context) throws JobExecutionException {
    try {
      new ProcessBuilder(context.getJobDetail().getKey().getName()).start().waitFor();
    } catch (Exception error) {
      throw new JobExecutionException(error);
    }
  }

  public static void main(String[] arguments) throws Exception {
    Scheduler scheduler = StdSchedulerFactory.getDefaultScheduler();
    for (String line : Files.readAllLines(Path.of(System.getenv("ONCEWARD_CRONTAB")))) {
      String[] fields = line.split(" ");
      var schedule = CronScheduleBuilder.cronSchedule("0 " + fields[0] + " " + fields[1] + " * * ?");
      scheduler.scheduleJob(
          JobBuilder.newJob(QuartzLauncher.class).withIdentity(fields[5]).build(),
          TriggerBuilder.newTrigger().withSchedule(schedule).build());
    }
    scheduler.start();
  }
}

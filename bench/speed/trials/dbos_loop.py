"""DBOS: a workflow for each session, whose steps are the model and the tool, on SQLite switched to WAL."""

import sqlite3
from contextlib import closing

import workload
from dbos import DBOS, SetWorkflowID
from workload import trial


@DBOS.step()
def model(history):
    return workload.model(history[0]["content"], len(history), history[-1]["content"])


@DBOS.step()
def lookup(args):
    return workload.tool(**args)


@DBOS.workflow()
def agent(session):
    history = [{"role": "user", "content": session}]
    while args := model(history):
        history.append({"role": "assistant", "call": args})
        history.append({"role": "tool", "content": lookup(args)})
    return workload.ANSWER


def start(session):
    with SetWorkflowID(session):
        return DBOS.start_workflow(agent, session)


def main():
    workload.stamp("imported")
    path = f"{trial.store}/dbos.db"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode = WAL")
    dbos = DBOS(config={"name": "loop", "system_database_url": trial.url or f"sqlite:///{path}", "enable_otlp": False})
    DBOS.launch()  # This also begins to recover unfinished workflows.
    workload.stamp("ready")
    handles = list(map(DBOS.retrieve_workflow if trial.mode == "resume" else start, workload.SESSIONS))
    answers = [handle.get_result(polling_interval_sec=0.05) for handle in handles]
    workload.stamp("ended")
    if not trial.url:
        with dbos._sys_db.engine.connect() as db:
            workload.assert_durable(lambda name: db.exec_driver_sql(f"PRAGMA {name}").scalar())
    DBOS.destroy()
    workload.report(answers=answers)


if __name__ == "__main__":
    main()
